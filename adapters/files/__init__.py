"""Price files, as vendors and spreadsheets write them, turned into clean bars."""

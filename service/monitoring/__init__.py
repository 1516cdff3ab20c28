"""What an operator sees. Nothing here may delay a bar."""

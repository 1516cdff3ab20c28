"""Public bars of IF and the CSI 300 index, through akshare. Data only: it takes no orders."""

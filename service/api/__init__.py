"""What the `tillerd` package offers: the commands' own functions, with frames in and out."""

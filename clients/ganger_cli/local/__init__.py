"""`ganger up`: a whole cluster on this machine."""

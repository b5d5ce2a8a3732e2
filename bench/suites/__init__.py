"""Each function of these modules is a suite: it runs some programs, and yields rows."""

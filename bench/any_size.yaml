# The launcher gives the size.
version: 1

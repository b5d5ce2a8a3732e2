"""One file for each page of the manual. ../manual.py says what such a file holds."""

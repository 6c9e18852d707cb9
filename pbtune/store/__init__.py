"""What is stored: typed records, their migrations, and the one interface through which they are read and written."""

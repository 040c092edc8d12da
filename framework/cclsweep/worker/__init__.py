"""One vector, in the process that holds the devices."""

"""Files in and out. `readings.read_readings` and `writing.write_table` are the two doors."""

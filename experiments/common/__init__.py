"""What every layer uses: checks, flags, rows, tables, threads and the terminal."""

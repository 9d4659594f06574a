"""The IR inside a kernel: loops, index arithmetic, loads and stores."""

"""Any device with OpenCL and shared virtual memory, through pyopencl."""

"""AMD GPUs: HIP compiled by hiprtc, and run through the HIP runtime."""

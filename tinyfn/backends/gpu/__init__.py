"""What the GPU backends share: the C-style renderer, the memory pool, and the replay of programs."""

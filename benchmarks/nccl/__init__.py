"""Running nccl-tests and rccl-tests, and reading what they print."""

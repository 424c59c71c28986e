"""What the operators need from the process: loading libraries, host memory, copies to a device, forks and caches."""

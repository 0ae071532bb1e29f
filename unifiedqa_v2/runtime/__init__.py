"""The process and the job around a command: devices, other hosts, progress and hangs."""

"""enforcer: negotiated memory limits for the tasks on a Linux host."""

"""The redirect cannot be undone, so the tests in gpu_suite/ run in a process of their own."""

collect_ignore = ["gpu_suite"]

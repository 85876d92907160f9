"""What a stored run says: its status, its changes with their intervals, and its alarms."""

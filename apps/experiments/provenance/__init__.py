"""What a run was made of: its code, packages, machine and inputs."""

"""This package provides what every command needs: this machine, its sessions and its workspaces."""

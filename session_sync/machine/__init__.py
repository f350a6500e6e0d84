"""What every command needs: this machine, its sessions and its workspaces."""

"""Wine has no ssh.exe. This carries the command and its streams to the loopback port in the first argument."""

import os
import socket
import sys
import threading

if "-vG" not in sys.argv:
    line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    line.sendall(sys.argv[-1].encode().ljust(1000))

    def upward():
        while data := sys.stdin.buffer.read1():
            line.sendall(data)
        line.shutdown(socket.SHUT_WR)

    threading.Thread(target=upward, daemon=True).start()
    while data := line.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
os._exit(0)

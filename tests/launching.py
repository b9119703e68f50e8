"""Other processes for the tests. They fork, since a new interpreter spends seconds on importing torch."""

import multiprocessing
import os
import socket

import torch.distributed.run


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def torchrun(*arguments):
    """Runs `acfast` in two processes on loopback, and returns the exit status."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m acfast"

    def launch():
        os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        torch.distributed.run.main([*flags.split(), *arguments])

    launcher = forked(launch)
    launcher.join(300)
    launcher.terminate()
    return launcher.exitcode

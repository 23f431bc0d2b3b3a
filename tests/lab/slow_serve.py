"""The server at full size: sudo tools/test tests/lab/slow_serve.py"""

from served import Server
from test_serve import survive_the_server


def test_two_hundred_sandboxes_live_through_a_sigkill_of_the_server(cordon, folder):
    cordon("down", check=True)
    cordon.configure("[ceilings]\nruns = 250\npids = 100000\nmemory = '100G'")
    cordon("up", check=True)
    server = Server(cordon, folder).start()
    try:
        survive_the_server(server, 200)
    finally:
        server.kill()

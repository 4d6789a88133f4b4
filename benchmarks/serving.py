"""The server beside predict, on loopback: its throughput with 16 clients, and its memory over many requests.

    python benchmarks/serving.py MODEL PHOTOS [REQUESTS]

PHOTOS is a folder of JPEG files, which are sent in turn until there have been REQUESTS; by default, each once. The
clients run on the same machine. predict gets as many, up to 1,000.
"""

import http.client
import itertools
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from libreseg import LibreYOLO

CLIENTS = 16
MOST_PREDICTED = 1000
MEMORY_READINGS = 5


def predict_rate(name, paths):
    model = LibreYOLO(name)
    model(paths[0])
    start = time.perf_counter()
    return sum(1 for _ in model(paths, stream=True, verbose=False)) / (time.perf_counter() - start)


def post(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/predict", path.read_bytes())
    response = connection.getresponse()
    assert response.read() and response.status == 200
    connection.close()


def server_rate_and_megabytes(name, paths):
    command = [sys.executable, "-m", "libreseg_cli", "serve", f"model={name}", "port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(CLIENTS) as clients:
        try:
            port = int(next(match[1] for line in server.stderr if (match := re.search(r"http://\S+:(\d+)", line))))
            post(port, paths[0])
            start, megabytes = time.perf_counter(), []
            for done, _ in enumerate(clients.map(post, itertools.repeat(port), paths), 1):
                if done % max(1, len(paths) // MEMORY_READINGS) == 0:
                    megabytes.append(psutil.Process(server.pid).memory_info().rss // 10**6)
            return len(paths) / (time.perf_counter() - start), megabytes
        finally:
            server.terminate()


def main(name, folder, requests=0):
    photos = sorted(Path(folder).glob("*.jpg"))
    paths = list(itertools.islice(itertools.cycle(photos), int(requests) or len(photos)))
    served, megabytes = server_rate_and_megabytes(name, paths)
    predicted = predict_rate(name, paths[:MOST_PREDICTED])
    print(f"served {served:.2f} /s, predict {predicted:.2f} /s: {served / predicted:.2f}x; memory {megabytes} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])

import pytest

from profiling.report.privacy import Redactor


@pytest.mark.parametrize(
    ("host", "text", "redacted"),
    [
        ("gpu7", "gpu7, gpu7-sweep, my_gpu7 and gpu70", "host, gpu7-sweep, my_gpu7 and gpu70"),
        ("gpu7", "It ran on GPU7.", "It ran on host."),
        ("gpu7.lab.org", "gpu7.lab.org/a and gpu7/b", "host/a and host/b"),
        ("10.0.0.1", "10.0.0.1:22, 10.0.0.12, 110.0.0.1", "host:22, 10.0.0.12, 110.0.0.1"),
        ("node-1", "node-1/node-10/node-1-old", "host/node-10/node-1-old"),
        ("train", "train/train_2/vit-train/train.py", "host/train_2/vit-train/train.py"),
        ("data", "It waits for data, on host data.", "It waits for data, on host host."),
        ("data", "data_41.17.pt.trace.json: cut", "host_41.17.pt.trace.json: cut"),
        (None, "cluster_profiler/10.1.2.3/profiler/x", "cluster_profiler/host/profiler/x"),
    ],
)
def test_only_the_host_changes(host, text, redacted):
    assert Redactor([host], show_hosts=False)(text) == redacted
    assert Redactor([host], show_hosts=True)(text) == text


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("in `/home/me/code/augment.py:88`", "in `…/augment.py:88`"),
        ("/mnt/Team Drive/runs/a.json: cut", "…/a.json: cut"),
        ("from /home/me and ~/runs/a", "from …/ and …/a"),
        (r"C:\Users\me\a.py and \\files\share\b.py", "…/a.py and …/b.py"),
        ("s3://bucket/runs/a.json, gs://bucket.", "…/a.json, …/."),
        ("vit/run 1/ranks 0–3, N/A, 5 MB/s, A / B", "vit/run 1/ranks 0–3, N/A, 5 MB/s, A / B"),
    ],
)
def test_an_absolute_path_keeps_only_its_file(text, redacted):
    assert Redactor([], show_hosts=True)(text) == redacted


@pytest.mark.parametrize(
    ("line", "redacted"),
    [
        ('open(f"/mnt/secret project/{name}")', 'open(f"…")'),
        ("load('s3://bucket', host='gpu7')", "load('…', host='host')"),
        ('login(hf_token="abc", API_KEY = "x")', 'login(hf_token="…", API_KEY = "…")'),
        ("scan()  # see /home/me/notes.txt", "scan()  # see …/notes.txt"),
        ('x = a / b/c // 2; "/".join(p)', None),
    ],
)
def test_source_loses_paths_hosts_and_secrets_and_nothing_else(line, redacted):
    assert Redactor(["gpu7"], show_hosts=False).source(line) == (redacted or line)

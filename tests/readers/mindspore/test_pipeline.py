import json

import pytest

from profiling.demo import mindspore as write
from tests.readers.mindspore.profiles import load, only_device

RAW_CSV = (
    "op_id,op_type,num_workers,output_queue_size,output_queue_usage_rate,output_queue_length,"
    "children_id\n"
    '0,Zip,1,,0,,"[1, 2]"\n'
    '2,TFReader,4,"[8, 8]",1,8,\n'
    '1,TFReader,4,"[1, 3]",0.25,8,\n'
)


def test_queues_and_cpu_show_the_slow_operator(tmp_path):
    chain = (write.Operator("EpochCtrlOp", queue_capacity=None), *write.IMAGE_PIPELINE)
    write.write_pipeline(tmp_path, operators=chain, bottleneck=2)
    write.write_cpu_use(tmp_path, operators=chain, bottleneck=2, cores=8, host_share=0.6)
    device = only_device(tmp_path)
    operators = device.operators
    assert operators["inputs"].tolist() == [[1], [2], [3], [4], []]
    assert operators["queue_levels"][0] == []
    assert operators["queue_use"].tolist() == pytest.approx(
        [float("nan"), 0, 0, 1, 1], abs=0.06, nan_ok=True
    )
    assert operators["cpu_cores"].tolist() == pytest.approx([0.1, 0.2, 3.8, 0.2, 0.4], abs=0.05)
    assert (device.facts.cores, round(device.facts.host_cpu_share, 1)) == (8, 0.6)


def test_the_raw_csv_stands_in_for_a_damaged_json(tmp_path):
    (tmp_path / "pipeline_profiling_0.json").write_text('{"op_info": [{"op_id": "first"}]}')
    (tmp_path / "minddata_pipeline_raw_0.csv").write_text(RAW_CSV)
    run = load(tmp_path)
    operators = run.device(0).operators
    assert operators["inputs"].tolist() == [[1, 2], [], []]
    assert operators["queue_use"].fillna(-1).tolist() == [-1, 0.25, 1]
    assert run.notices[0].startswith("pipeline_profiling_0.json: not as MindSpore writes it")


def test_the_summary_gives_queue_use_without_levels(tmp_path):
    summary = {
        "op_ids": [0, 1],
        "op_names": ["EpochCtrl", "Map"],
        "num_workers": [0, 2],
        "children_ids": [[1], []],
        "queue_utilization_pct": [-1, 25],
        "avg_cpu_pct": [-1, 150],
    }
    (tmp_path / "minddata_pipeline_summary_0.json").write_text(json.dumps(summary))
    operators = only_device(tmp_path).operators
    assert operators[["queue_use", "cpu_cores"]].fillna(-1).to_numpy().tolist() == [
        [-1, -1],
        [0.25, 1.5],
    ]


@pytest.mark.parametrize("idle", [[0, 70, 90], [0, 0, 70, 0, 90, 0]], ids=["plain", "2.10"])
def test_spurious_zeros_do_not_make_the_host_look_busy(tmp_path, idle):
    write.write_pipeline(tmp_path)
    document = {"time_stamp": [1, 2, 3], "device_info": {"idle_utilization": idle}}
    (tmp_path / "minddata_cpu_utilization_0.json").write_text(json.dumps(document))
    assert only_device(tmp_path).facts.host_cpu_share == pytest.approx(0.2)

"""Two processes with a synchronised batch norm train as one does on both their batches."""
# ruff: noqa: E402

from backends import require

torch = require("torch")

from sparse_models import block, inputs
from torch.testing import assert_close

from pointbox import nn

COUNTS = [(30, 50), (40, 0)]  # of each step's cells, by process


def make_model():
    torch.manual_seed(0)
    down = block(nn.Conv(4, 6, 2, stride=2))
    return nn.Sequential(down, nn.SubmanifoldConv(6, 3, 3), nn.BatchNorm(3)).double()


def train(model, batches, scale):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for features, cells in batches:
        optimizer.zero_grad()
        out = model(nn.SparseTensor(features.double(), nn.Coordinates(cells)))
        (scale * out.features.sin().sum()).backward()
        optimizer.step()


def share(rank, counts):
    features, cells = inputs(count=counts[rank], seed=rank)
    return features, cells + torch.tensor([2 * rank, 0, 0, 0])


def work(rank, folder):
    address = (folder / "meeting").as_uri()
    torch.distributed.init_process_group("gloo", address, world_size=2, rank=rank)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(make_model())
    parallel = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    train(parallel, [share(rank, counts) for counts in COUNTS], scale=2)
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_train_as_one_even_if_a_batch_is_empty(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    model = make_model()
    both = [map(torch.cat, zip(share(0, each), share(1, each), strict=True)) for each in COUNTS]
    train(model, both, scale=1)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())

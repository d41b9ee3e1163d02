"""PCGCv2's autoencoder, whose decoder generates cells and prunes them."""

from ..models import scenes
from ..models.checks import DEVICE, train
from ..models.repositories import model


@model("PCGCv2", "Compression", needs="MinkowskiEngine", empty=["h5py", "torchac"], tested=True)
def compression():
    import MinkowskiEngine as ME
    import torch
    from loss import get_bce, get_bits
    from pcc_model import PCCModel

    network = PCCModel().to(DEVICE)
    cells = torch.tensor(scenes.room_cells(0.25)[0])
    cells[:, 1:] -= cells[:, 1:].amin(0)
    x = ME.SparseTensor(features=torch.ones(len(cells), 1), coordinates=cells, device=DEVICE)

    def loss():
        out = network(x, training=True)
        levels = zip(out["out_cls_list"], out["ground_truth_list"], strict=True)
        return (sum(get_bce(*level) for level in levels) + get_bits(out["likelihood"])) / len(x)

    train(network, loss)
    with torch.no_grad():
        decoded = network.eval()(x, training=False)["out"]
    assert [*map(len, decoded.decomposed_features)] == [*map(len, x.decomposed_features)]

"""A 3×3×3 submanifold convolution over a cloud of voxels, in two forms."""

import torch

import insum
from insum.voxels import neighbour_map

# Each output keeps its sums until it is whole, and is written once.
by_outputs = insum.compile(
    "Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]", padding=-1, unique=["Row"]
)
# Each group of pairs shares an offset, and adds to its outputs.
by_pairs = insum.compile("Out[MX[p,q],m] += In[MY[p,q],c] * W[MZ[p],c,m]", padding=-1)

torch.manual_seed(0)
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    occupied = torch.rand(12, 12, 12) < 0.2
    coords = occupied.nonzero()
    In, W = torch.randn(len(coords), 32).half(), torch.randn(27, 32, 64).half()
    shape = (len(coords), 64)

    voxels = neighbour_map(coords, kernel=3)
    first = by_outputs(Out=shape, In=In, W=W, Row=voxels.rows, Nbr=voxels.neighbours)
    MX, MY, MZ = voxels.groups(64)
    second = by_pairs(Out=shape, In=In, W=W, MX=MX, MY=MY, MZ=MZ)

    volume = torch.zeros(32, 12, 12, 12, dtype=torch.float64)
    volume[:, occupied] = In.T.double()
    kernel = W.double().permute(2, 1, 0).reshape(64, 32, 3, 3, 3)
    expected = torch.conv3d(volume, kernel, padding=1)[:, occupied].T.half()
    torch.testing.assert_close(
        (first, second), (expected, expected), atol=1e-3, rtol=1e-3
    )
print("matches a dense convolution")

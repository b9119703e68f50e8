"""The paper's resolvent: a convolutional network on a periodic line."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

KERNELS = (3, 5, 7, 11)

# The paper gives no widths. These make its 39,701 parameters.
_PATH, _ATTENTION, _TRUNK = 24, 48, 36


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Conv1d:
    return nn.Conv1d(
        inputs, outputs, kernel, padding=kernel // 2, padding_mode="circular" if kernel > 1 else "zeros"
    )


class MultiScaleNetwork(nn.Module):
    """Four convolution paths, weighted at each point by attention, and three residual blocks, with Swish.

    It returns the change that the resolvent makes to a field. `scale` is the size to expect of that.
    """

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale, joined = scale, len(KERNELS) * _PATH
        self.paths = nn.ModuleList(_convolution(1, _PATH, kernel) for kernel in KERNELS)
        self.attention = nn.Sequential(
            _convolution(joined, _ATTENTION, 1),
            nn.SiLU(),
            _convolution(_ATTENTION, len(KERNELS), 1),
            nn.Softmax(1),
        )
        self.join = _convolution(joined, _TRUNK, 3)
        self.blocks = nn.ModuleList(
            nn.Sequential(_convolution(_TRUNK, _TRUNK, 3), nn.SiLU(), _convolution(_TRUNK, _TRUNK, 3))
            for _ in range(3)
        )
        self.head = _convolution(_TRUNK, 1, 5)

    def forward(self, u: Tensor) -> Tensor:
        lines = u.reshape(-1, 1, u.shape[-1]).to(self.head.weight.dtype)
        paths = silu(torch.stack([path(lines) for path in self.paths], 1))
        weights = self.attention(paths.flatten(1, 2))
        features = self.join((paths * weights[:, :, None]).flatten(1, 2))
        for block in self.blocks:
            features = features + block(features)
        return self.scale * self.head(features).view(u.shape).to(u.dtype)

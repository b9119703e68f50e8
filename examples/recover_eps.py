"""Recovers eps and the mobility from noisy snapshots, by differentiating through `simulate`."""

import torch

import acfast as ac


def main():
    grid = ac.Grid((48, 48), bc="neumann")
    u0 = ac.initial.smooth(grid, seed=0, length=0.04, dtype=torch.float64)

    def snapshots(eps, mobility):
        return ac.simulate(ac.AllenCahn(eps, mobility), grid, u0, t_end=3, save_every=1, rtol=1e-3).u

    noise = torch.randn(4, 48, 48, generator=torch.Generator().manual_seed(0))
    measured = snapshots(0.03, 1.5) + 0.02 * noise

    logarithms = torch.tensor([0.05, 1.0], dtype=torch.float64).log().requires_grad_()
    optimizer = torch.optim.LBFGS([logarithms], max_iter=12, line_search_fn="strong_wolfe")

    def misfit():
        optimizer.zero_grad()
        loss = (snapshots(*logarithms.exp()) - measured).square().mean()
        loss.backward()
        return loss

    optimizer.step(misfit)
    eps, mobility = logarithms.exp().tolist()
    print(f"eps {eps:.4f} (0.03), mobility {mobility:.3f} (1.5)")
    assert abs(eps / 0.03 - 1) < 0.01
    assert abs(mobility / 1.5 - 1) < 0.01


if __name__ == "__main__":
    main()

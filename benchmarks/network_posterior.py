"""The default posterior of a scaled network that learns its size, on all of Twins, from a cold start."""

import time

if __name__ == "__main__":
    start = time.perf_counter()
    import dicefactory as dice

    tree = dice.posterior(dice.DensityNetwork(scatter="scaled"), dice.example("twins"))
    print(f"{time.perf_counter() - start:.0f} s; {tree.attrs['divergences']} divergences")
    import arviz as az

    names = [name for name in tree.posterior.data_vars if name != "covariance"]
    for name, r_hat in az.rhat(tree, var_names=names).data_vars.items():
        print(f"  {name}: R-hat {float(r_hat.median()):.3f} at the median, {float(r_hat.max()):.3f} at most")

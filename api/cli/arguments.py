"""The command's options."""

from argparse import ArgumentParser, BooleanOptionalAction

_TABLE = "a CSV or TSV file with a header line, one or more alignments, or example:NAME for toy1, toy2, pfam or twins"
_MODEL = "multinomial, dirichlet, mixture:C (components) or network:H (latents)"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="dicefactory", description="Fit and compare hierarchical Bayesian models of counts.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, reads_fit: bool = False) -> ArgumentParser:
        own = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if reads_fit:
            own.add_argument("fit", metavar="FIT", help="a saved fit, or an Easel or UCSC mixture")
        own.add_argument("table", metavar="TABLE", nargs="+", help=_TABLE)
        own.add_argument(
            "--transpose",
            action=BooleanOptionalAction,
            help="whether the file's lines are categories (default: if the corner cell says Taxa or the like)",
        )
        alignments = own.add_argument_group("alignments")
        alignments.add_argument("--alphabet", help="amino, dna, rna, or the letters (default: the residues decide)")
        alignments.add_argument(
            "--weighting",
            choices=["pb", "gsc", "blosum", "none"],
            default="pb",
            help="sequence weights (default: pb, position-based)",
        )
        alignments.add_argument(
            "--max-gaps",
            type=float,
            default=0.5,
            metavar="SHARE",
            help="keep columns with fewer gaps than this; 1 keeps all (default: 0.5)",
        )
        own.add_argument("--json", action="store_true", help="print JSON instead of a table")
        if not reads_fit:
            own.add_argument("--seed", type=int, default=0, help="the same seed gives the same result (default: 0)")
            own.add_argument("--effort", type=float, default=1.0, help="scale the work done (default: 1)")
        return own

    compare = command("compare", "rank models by their marginal likelihoods")
    compare.add_argument("-m", "--model", action="append", help=f"{_MODEL}; repeat it (default: search all families)")
    compare.add_argument("--method", choices=["auto", "annealing", "variational", "laplace", "bic"], default="auto")
    compare.add_argument(
        "--prior",
        action="append",
        default=[],
        metavar="MODEL=WEIGHT",
        help="a model's prior weight (default: 1)",
    )
    compare.add_argument(
        "--by",
        metavar="LABELS",
        help="ask whether these groups of rows differ: a file with a label a line, or a name such as family",
    )
    compare.add_argument("--folds", type=int, metavar="K", help="add K-fold held-out scores")
    compare.add_argument("--groups", metavar="LABELS", help="keep rows with the same label in one fold")
    compare.add_argument(
        "--loo", nargs="?", const="nuts", default=False, choices=["nuts", "svi"], help="add PSIS-LOO scores"
    )
    compare.add_argument("--sensitivity", action="store_true", help="repeat under narrower and wider priors")
    compare.add_argument("-o", "--output", metavar="FILE", help="save the best model's fit as netCDF")

    fit = command("fit", "fit one model's hyperparameters")
    fit.add_argument("-m", "--model", default="dirichlet", help=f"{_MODEL} (default: dirichlet)")
    fit.add_argument("--objective", choices=["map", "evidence"], default="map", help="evidence ignores the priors")
    fit.add_argument("--errors", action="store_true", help="list every hyperparameter with its standard error")
    fit.add_argument("-o", "--output", metavar="FILE", help="save the fit as netCDF, or for Easel as NAME.mixdchlet")

    for name, summary in (
        ("score", "give each row's log probability"),
        ("predict", "give each row's posterior mean probabilities"),
    ):
        command(name, summary, reads_fit=True).add_argument(
            "-o", "--output", metavar="FILE", help="write CSV instead of a table"
        )
    return parser

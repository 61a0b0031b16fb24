"""GateDrain's claims, and the figures of ours that test them."""

from experiments.papers.scorecard import Claim, ExperimentRows, Sense

_POINTS = 0.03


def on_the_queue(ours: ExperimentRows) -> list[Claim]:
    """The claims that `--part=queue` tests."""

    def undefended(key: str, fraction: float) -> list[float]:
        return ours("attack_fraction", key, attacker_fraction=fraction)

    def sybil(key: str, *policies: str) -> list[float]:
        return ours("sybil_flood", key, policy=policies)

    benign, trusted = "p99_benign_ms", "p99_trusted_ms"
    compute = ours("direct_cost", "value", figure="Their ratio")
    concentrated = ours("concentrated_flood", trusted, policy="per_source")
    arrivals = ours("arrival_processes", benign)
    shaped = ours("traffic_shaping", trusted, policy="be_g")
    late = ours("deadlines", "missed_served_benign", case="be_g", latency_limit_ms=100)
    bucket_alone = ours("global_rate", trusted, policy="global_only", global_rate_per_s=32)
    in_ms: list[tuple[str, Sense, float, list[float]]] = [
        ("Benign p99 with no attack", "about", 165, undefended(benign, 0.0)),
        ("The same when 40% of users attack", "about", 834, undefended(benign, 0.4)),
        ("The same when half attack", "about", 1738, undefended(benign, 0.5)),
        ("The same under any arrival process", "at least", 1643, arrivals),
        ("Trusted p99: per-source buckets, 25 identities", "about", 252, concentrated),
        ("The same against 250", "about", 1730, sybil(trusted, "per_source")),
        ("Trusted p99: protected capacity alone", "about", 886, sybil(trusted, "protected")),
        (
            "Trusted p99: priority, be or be_g",
            "at most",
            77,
            sybil(trusted, "priority", "be", "be_g"),
        ),
        ("Trusted p99: be_g under any traffic shaping", "at most", 90, shaped),
        ("Trusted p99: a global bucket of 32/s alone", "about", 1623, bucket_alone),
        ("Benign p99: priority alone", "about", 5262, sybil(benign, "priority")),
        ("Benign p99: be", "about", 1600, sybil(benign, "be")),
        ("Benign p99: be_g", "about", 85, sybil(benign, "be_g")),
        ("Benign p99: be with no attack", "about", 217, ours("clean_load", benign, policy="be")),
    ]
    shares = [
        ("The attacker's share of the cloud under be", 0.69, sybil("attacker_share", "be")),
        ("The same under be_g", 0.59, sybil("attacker_share", "be_g")),
        ("Anonymous offloads that be_g refuses", 0.521, sybil("refused_anonymous", "be_g")),
        ("Modelled accuracy under be_g", 0.855, sybil("accuracy_benign", "be_g")),
    ]
    return [
        Claim("An attacked request's compute, times a clean one's", "about", 2.062, compute, ".2f"),
        Claim(
            "Benign p99 under attack, times without",
            "about",
            10.46,
            undefended("ratio", 0.5),
            ".2f",
        ),
        *(Claim(f"{says}, ms", sense, ms, found, ",.0f") for says, sense, ms, found in in_ms),
        *(Claim(says, "about", papers, found, ".1%", 0.01) for says, papers, found in shares),
        Claim(
            "Served benign offloads over 100 ms under be_g", "at most", 0.005, late, ".1%", 0.001
        ),
    ]


def on_the_attacks(ours: ExperimentRows) -> list[Claim]:
    """The claims that `--part=attacks` tests, with our reading of the paper's attacks."""

    def forced(name: str) -> list[float]:
        return ours("attacker_knowledge", "attacked_offload", name=name)

    def damaged(key: str) -> list[float]:
        return ours("damage", key, name="pgd_plain")

    at_each_gate = ours("three_gates", "attacked_offload", name="pgd_plain")
    five_steps = ours("convergence", "attacked_offload", steps=5)
    (clean,), (noisy,) = (ours("budgets", "noise_float", levels=levels) for levels in (0, 0.5))
    (before,) = ours("damage", "attacked_cloud_accuracy", name=None)
    lost = [before - after for after in damaged("attacked_cloud_accuracy")]
    offloads = [
        ("white-box PGD, at each of three gates", 0.999, at_each_gate),
        ("PGD at 0.5/255", 0.999, ours("budgets", "plain_float", levels=0.5)),
        ("five steps of PGD at 2 or 4/255", 0.998, five_steps),
        ("transfer", 0.694, forced("transfer_plain")),
        ("31 decisions", 0.885, forced("decision_only_plain")),
        ("a universal perturbation", 0.7875, forced("universal_plain")),
        ("the best of 8 natural images", 0.9923, forced("natural_selection")),
        (
            "an attack that knows the preprocessing",
            0.998,
            ours("preprocessing", "attacked_offload"),
        ),
    ]
    p99_ms = ours("budget_replay", "p99_benign_ms", levels=0.5)
    return [
        *(
            Claim(f"Offload under {says}", "at least", papers, found, ".1%", _POINTS)
            for says, papers, found in offloads
        ),
        Claim("Offload that noise of 0.5/255 adds", "at most", 0, [noisy - clean], ".1%", _POINTS),
        Claim("Benign p99 under PGD at 0.5/255, ms", "about", 1737, p99_ms, ",.0f"),
        Claim(
            "Edge accuracy under PGD",
            "at most",
            0.288,
            damaged("attacked_accuracy"),
            ".1%",
            _POINTS,
        ),
        Claim("Cloud accuracy lost under PGD", "at least", 0.082, lost, ".1%", _POINTS),
    ]

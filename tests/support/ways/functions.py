from model import Model


def pausing(params, context):
    model = Model(params["x"], (context.load_checkpoint() or {"epoch": 0})["epoch"])
    while model.epoch < context.epochs:
        context.report({"score": model.step()}, checkpoint={"epoch": model.epoch})
    model.save()


def objective(trial):
    import optuna

    model = Model(trial.suggest_float("x", 0, 1))
    for epoch in range(9):
        trial.report(score := model.step(), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    model.save()
    return score

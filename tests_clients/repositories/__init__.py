"""The models of public repositories, unedited. A file here holds the checks of one repository.

`make models` finds every function under `@model`. It runs in a process of its own, under plain
`pointbox run`, in the repository's folder. So it imports the repository in its body:

    @model("Point-MAE", "Pre-training", needs="chamfer", empty=["torchvision"], tested=True)
    def pretraining():
        from models.Point_MAE import Point_MAE

        network = Point_MAE(...).to(DEVICE)
        train(network, lambda: network(points))

Then record its result: `make models ARGS="--only Repositories/Point-MAE --again"`.
"""

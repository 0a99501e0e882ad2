"""The files in a folder that `tune` or `finetune` wrote, which stands for a trained net."""

WEIGHTS = "best.caffemodel"
DEPLOY = "deploy.prototxt"
NET = "train_val.prototxt"
SOLVER = "solver.prototxt"
LABELS = "labels.txt"

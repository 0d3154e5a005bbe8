"""What a practised user writes by hand: frozen features under a logistic regression.

    frozen_features.py BACKBONE SIZE SPLITS.json

The file has `files`, `labels`, and for each seed whether each file is in the test split. Features
are computed once for all seeds, and each seed's time counts all of that.
"""

import json
import sys
import time
from pathlib import Path

began = time.perf_counter()

import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402

name, size, data = sys.argv[1], int(sys.argv[2]), json.loads(Path(sys.argv[3]).read_text())
sized = {"img_size": size} if name.startswith("vit") else {}
model = timm.create_model(name, pretrained=True, num_classes=0, **sized)
model.eval().to(memory_format=torch.channels_last)
config = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size), "crop_pct": 1}
transform = timm.data.create_transform(**config)
features, labels = [], np.array(data["labels"])
has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
with torch.inference_mode(), torch.autocast("cpu", enabled=has_bfloat16):
    for start in range(0, len(labels), 32):
        images = [
            transform(Image.open(f).convert("RGB")) for f in data["files"][start : start + 32]
        ]
        features.append(model(torch.stack(images).contiguous(memory_format=torch.channels_last)))
features, shared = torch.cat(features).float().numpy(), time.perf_counter() - began

results = {}
for seed, is_test in data["is_test"].items():
    began, is_test = time.perf_counter(), np.array(is_test)
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    search = GridSearchCV(head, {"logisticregression__C": [0.001, 0.003, 0.01, 0.03, 0.1, 1]}, cv=3)
    predicted = search.fit(features[~is_test], labels[~is_test]).predict(features[is_test])
    seconds = shared + time.perf_counter() - began
    results[seed] = {"is_right": (predicted == labels[is_test]).tolist(), "seconds": seconds}
print(json.dumps(results))

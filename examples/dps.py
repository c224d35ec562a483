"""Diffusion posterior sampling (Chung et al. 2023): enlarges a photograph four times.

python examples/dps.py MODEL.gguf SMALL.png OUT.png [STEPS]
"""

import sys
from itertools import pairwise

import numpy as np
import torch
from PIL import Image, ImageOps

from runtime_bridge import load_image, save_image
from runtime_bridge.pytorch import Denoiser

denoise = Denoiser(sys.argv[1])
info, steps = denoise.model.info, int(sys.argv[4]) if len(sys.argv) > 4 else 1000
photo = np.uint8(127.5 * load_image(sys.argv[2])[0].transpose(1, 2, 0) + 128)
small = ImageOps.fit(Image.fromarray(photo), (info.width // 4, info.height // 4))
measured = torch.from_numpy(np.array(small)).permute(2, 0, 1)[None] / 255

# Everything is on the scale of 0 to 1, so the model's noise levels are halved.
every = denoise.model.schedule.sigmas / 2
sigmas = [*every[np.linspace(len(every) - 1, 0, steps).astype(int)], 0]
torch.manual_seed(0)
x = 0.5 + sigmas[0] * torch.randn(1, 3, info.height, info.width)
for sigma, following in pairwise(sigmas):
    image = denoise(x.requires_grad_(), sigma)
    distance = torch.linalg.norm(measured - torch.nn.functional.avg_pool2d(image, 4))
    (gradient,) = torch.autograd.grad(distance, x)
    kept = (following / sigma) ** 2  # a DDPM step, and then one toward the measurement
    x = torch.lerp(image, x, kept) + following * (1 - kept) ** 0.5 * torch.randn_like(x)
    x = (x - 600 / steps * np.hypot(0.5, sigma) * np.hypot(0.5, following) * gradient).detach()

save_image(2 * x - 1, sys.argv[3])

"""Fit a box to another by gradient descent on their IoU, in PyTorch."""

import torch

import pointbox

target = torch.tensor([[10.0, 2.0, -0.8, 4.2, 1.8, 1.5, 0.6]])
box = torch.tensor([[9.0, 2.6, -0.5, 3.0, 2.4, 2.0, 0.1]], requires_grad=True)

steps = 300
optimizer = torch.optim.Adam([box], lr=0.05)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
for step in range(steps + 1):
    iou = pointbox.boxes_iou3d(box, target, aligned=True)
    if step % 50 == 0:
        print(f"step {step:3}  IoU {iou.item():.3f}")
    optimizer.zero_grad()
    (1 - iou).sum().backward()
    optimizer.step()
    schedule.step()
print("box", [round(value, 2) for value in box[0].tolist()])

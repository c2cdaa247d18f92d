# CamVid within five minutes on one GPU.
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: [11]
model:
  arch: fpn
  encoder: tu-resnet18
train:
  steps: 1500
  batch_size: 12
  crop: 512
  scale: [1.2, 2.4]
  color_jitter: 0.3
  lr: 0.002
  weight_decay: 0.05
  validate_every: 750
  checkpoint_every: 750
loss:
  weight_power: 0.3
eval:
  scales: [1.7]
  flip: true

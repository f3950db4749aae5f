"""detectron2, whose `metrics.json` has a line for every 20 iterations."""

from tsmon.model.framework import Framework, MetricNames

FRAMEWORK = Framework(
    "detectron2",
    metrics=MetricNames(
        roles={"loss": ("total_loss",)},
        marks=("rpn/num_pos_anchors", "fast_rcnn/cls_accuracy", "roi_head/num_fg_samples"),
        val_names=("(?:.*/)?(?:bbox|segm|keypoints|sem_seg|panoptic_seg)/.*", "val.*"),
    ),
)

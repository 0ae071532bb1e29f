"""Files on a disk or in a bucket: where they live, and how they are safely written."""

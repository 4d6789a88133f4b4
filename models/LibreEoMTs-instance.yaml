family: eomt
task: instance
size: s
license: Apache-2.0
repo: facebook/dinov2-with-registers-small
revision: 0d9846e56b43a21fa46d7f3f5070f0506a5795a9
config: {width: 384, depth: 12, heads: 6, query_blocks: 0}

family: eomt
task: instance
size: b
license: Apache-2.0
repo: facebook/dinov2-with-registers-base
revision: a1d738ccfa7ae170945f210395d99dde8adb1805
config: {width: 768, depth: 12, heads: 12, query_blocks: 0}

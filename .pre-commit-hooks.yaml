- id: starfree
  name: starfree check
  description: Prove the checks in starfree.toml. Those whose inputs have not changed come from the cache.
  language: python
  entry: starfree check
  pass_filenames: false
  always_run: true

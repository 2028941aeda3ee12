"""How it runs: planner, packer, driver, executor and worker."""

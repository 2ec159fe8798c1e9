# @package _global_
# Ridge shrinks rare pairs toward 0: a penalty if values are positive, a bonus if they are not.
seeds: 50
penalty: { beta: [0, 1] }
hydra:
  sweeper:
    params:
      learner.ridge: 0.001,0.01,0.1,0.3,1
sweeps:
  shifted: instance=random_tabular instance.reward_shift=0,-1 data.size=3000
  lake: instance=frozen_lake penalty=none
  bandit: instance=bandit penalty=none learner.ridge=0.1,1,3,10,30 seeds=2000

test('limits-frameworks_settings', executable('test_frameworks_settings', 'test_frameworks_settings.c', dependencies: fixture_dep),
  env: test_env, suite: 'limits')
test('limits-job_races', executable('test_job_races', 'test_job_races.c', dependencies: fixture_dep),
  env: test_env, timeout: 300, suite: 'limits')
test('limits-charging',
  executable('test_charging', 'test_charging.c', '../preload/fixture.c', link_with: vram_preload, link_depends: mock_driver,
    dependencies: [vram_internal_dep, mock_dep, support_dep, system_deps]),
  env: test_env, timeout: 300, suite: 'limits')

job_member = executable('job_member', 'job_member.c', dependencies: mock_dep)
if have_tool
  test('limits-job', python, args: files('test_job.py'), env: programs_env, timeout: 300,
    depends: [job_member, mock_driver, vram_preload, vram_tool], suite: ['limits', 'heavy'])
endif

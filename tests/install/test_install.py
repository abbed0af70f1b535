def test_an_ordinary_role_installs_with_no_extension(empty_db):
    result = empty_db.cli("install")
    assert result.returncode == 0, result.stderr
    assert empty_db.value("select count(*) from batchwork.settings") == 1
    assert empty_db.column("select extname from pg_extension") == ["plpgsql"]

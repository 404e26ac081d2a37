from support import ROOT, generate_stubs, run_script


def test_the_trainer_learns_with_stubs_and_without_the_package(tmp_path):
    generate_stubs(tmp_path)
    code = f"""
        import runpy, sys
        sys.path.remove({str(ROOT / "python")!r})
        sys.argv[0] = {str(ROOT / "examples/grpc_trainer.py")!r}
        runpy.run_path(sys.argv[0], run_name="__main__")
        assert "forebay._core" not in sys.modules
    """
    output = run_script(code, "--forebay", ROOT / "build/bin/forebay", cwd=tmp_path)
    assert float(output.split()[-1]) >= 475

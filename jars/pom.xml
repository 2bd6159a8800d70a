<?xml version="1.0" encoding="UTF-8"?>
<!-- The artifacts that torchbridge downloads. After a change here, run `make lock`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>torchbridge</groupId>
  <artifactId>jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <pytorch.version>2.10.0-1.5.13</pytorch.version>
    <openblas.version>0.3.31-1.5.13</openblas.version>
    <javacpp.version>1.5.13</javacpp.version>
    <javacpp.platform>linux-x86_64</javacpp.platform>
    <locked.platforms>linux-x86_64 macosx-arm64 macosx-x86_64 windows-x86_64</locked.platforms>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>pytorch</artifactId>
      <version>${pytorch.version}</version>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>pytorch</artifactId>
      <version>${pytorch.version}</version>
      <classifier>${javacpp.platform}</classifier>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>openblas</artifactId>
      <version>${openblas.version}</version>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>openblas</artifactId>
      <version>${openblas.version}</version>
      <classifier>${javacpp.platform}</classifier>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>javacpp</artifactId>
      <version>${javacpp.version}</version>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>javacpp</artifactId>
      <version>${javacpp.version}</version>
      <classifier>${javacpp.platform}</classifier>
    </dependency>
    <dependency>
      <groupId>org.eclipse.jdt</groupId>
      <artifactId>ecj</artifactId>
      <version>3.47.0</version>
    </dependency>
  </dependencies>

  <!-- Other presets, which `compare` and `check` run in a plain Java process. -->
  <profiles>
    <profile>
      <id>2.13.0-1.5.14</id>
      <properties>
        <pytorch.version>2.13.0-1.5.14</pytorch.version>
        <openblas.version>0.3.34-1.5.14</openblas.version>
        <javacpp.version>1.5.14</javacpp.version>
        <locked.platforms>linux-x86_64</locked.platforms>
      </properties>
    </profile>
    <profile>
      <id>2.7.1-1.5.12</id>
      <properties>
        <pytorch.version>2.7.1-1.5.12</pytorch.version>
        <openblas.version>0.3.30-1.5.12</openblas.version>
        <javacpp.version>1.5.12</javacpp.version>
      </properties>
    </profile>
    <profile>
      <id>2.1.2-1.5.10</id>
      <properties>
        <pytorch.version>2.1.2-1.5.10</pytorch.version>
        <openblas.version>0.3.26-1.5.10</openblas.version>
        <javacpp.version>1.5.10</javacpp.version>
      </properties>
    </profile>
  </profiles>
</project>
